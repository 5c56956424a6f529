"""Openly licensed fonts (OFL or Apache-2.0), as the Fontsource project packages them for npm."""

from collections.abc import Sequence
from pathlib import Path

from app.settings import Settings
from training.data.public import MissingDatasetError

HANDWRITING_FAMILIES = """
alex-brush allura annie-use-your-telescope architects-daughter bad-script birthstone caveat caveat-brush
cedarville-cursive chilanka comic-neue condiment cookie corinthia covered-by-your-grace damion dancing-script
delicious-handrawn delius ephesis farsan gaegu gloria-hallelujah gochi-hand handlee herr-von-muellerhoff homemade-apple
indie-flower itim kalam licorice liu-jian-mao-cao long-cang ma-shan-zheng mansalva marck-script mr-de-haviland ms-madi
nanum-brush-script nanum-pen-script neucha oooh-baby parisienne patrick-hand permanent-marker playpen-sans poor-story
reenie-beanie rock-salt sacramento satisfy schoolbell shadows-into-light shantell-sans short-stack sriracha
sue-ellen-francisco swanky-and-moo-moo the-girl-next-door twinkle-star vibur whisper yellowtail yomogi yusei-magic
zen-kurenaido zhi-mang-xing
""".split()  # noqa: SIM905
PRINT_FAMILIES = """
arimo tinos cousine carlito caladea gelasio dejavu-sans dejavu-mono roboto roboto-condensed roboto-slab open-sans lato
montserrat oswald libre-franklin libre-baskerville old-standard-tt courier-prime special-elite pt-serif ibm-plex-mono
jost archivo-narrow share-tech-mono eb-garamond noto-serif source-code-pro inter pt-sans crimson-text ubuntu
barlow-condensed merriweather playfair-display inconsolata libre-bodoni bodoni-moda prata gfs-didot oranienbaum vidaloka
bentham abhaya-libre libre-caslon-text besley frank-ruhl-libre
""".split()  # noqa: SIM905
CHINESE_FAMILIES = ("noto-sans-sc", "noto-serif-sc", "long-cang")
FOREIGN_NUMERAL_FAMILIES = {
    "noto-sans-arabic": ("arabic", "٩٠١٢٣٤٥٦٧٨"),
    "noto-naskh-arabic": ("arabic", "٩٠١٢٣٤٥٦٧٨"),
    "amiri": ("arabic", "٩٠١٢٣٤٥٦٧٨"),
    "vazirmatn": ("arabic", "۹۰۱۲۳۴۵۶۷۸٤٥٦"),
    "noto-sans-devanagari": ("devanagari", "९०१२३४५६७८"),
    "noto-sans-bengali": ("bengali", "৯০১২৩৪৫৬৭৮"),
    "noto-sans-thai": ("thai", "๙๐๑๒๓๔๕๖๗๘"),
}
"""Each family's character subset and numerals. The first numeral gives the digit height."""
_FACES = ("400-normal", "700-normal", "400-italic")


def list_font_files(families: Sequence[str], subset: str = "latin") -> list[Path]:
    """Return the regular, bold and italic files that exist for `families` in the Fontsource character `subset`.

    Raises `MissingDatasetError` with the installation command if a family is not installed.
    """
    font_directory = Settings().datasets / "fonts"
    package_directory = font_directory / "node_modules" / "@fontsource"
    if not all((package_directory / family).is_dir() for family in families):
        all_families = sorted({*HANDWRITING_FAMILIES, *PRINT_FAMILIES, *CHINESE_FAMILIES, *FOREIGN_NUMERAL_FAMILIES})
        packages = " ".join(f"@fontsource/{family}" for family in all_families)
        raise MissingDatasetError(
            f"The fonts are missing. Install them with:\nnpm install --prefix {font_directory} {packages}"
        )
    files = (
        package_directory / family / "files" / f"{family}-{subset}-{face}.woff2"
        for family in families
        for face in _FACES
    )
    return [file for file in files if file.exists()]
