"""Holds a document's pages as compressed JSON until all are read.

As Python objects, a dense page takes about 7 MB. Compressed, it takes about 0.15 MB.
"""

import zlib
from collections.abc import Iterator

import orjson

from app.ocr.document_reader import DocumentReader
from app.ocr.response import Reading
from app.ocr.spreadsheet.layout import Row, build_rows
from app.vision.memory import reserve

_CHUNK_BYTES = 256 * 1024
_MERGE_BYTES_PER_JSON_BYTE = 7  # the parsed objects, and their serialized copy


def encode_json(value: object) -> bytes:
    """Return `value` as JSON. Its numbers may be NumPy scalars."""
    return orjson.dumps(value, option=orjson.OPT_SERIALIZE_NUMPY)


class CompressedBytes:
    """A byte string that is stored in compressed chunks. `size` is its original length."""

    def __init__(self, data: bytes = b"") -> None:
        self.size = 0
        self._chunks: list[bytes] = []
        self.append(data)

    @property
    def compressed_size(self) -> int:
        return sum(map(len, self._chunks))

    def append(self, data: bytes) -> None:
        self.size += len(data)
        for offset in range(0, len(data), _CHUNK_BYTES):
            self._chunks.append(zlib.compress(data[offset : offset + _CHUNK_BYTES], zlib.Z_BEST_SPEED))

    def extend(self, other: CompressedBytes) -> None:
        self.size += other.size
        self._chunks += other._chunks

    def __iter__(self) -> Iterator[bytes]:
        """Yield the decompressed chunks."""
        return map(zlib.decompress, self._chunks)


class ReadingBuffer:
    """The pages that `predictor` has read from one document. Only `encode_json` needs `keep_digits`."""

    def __init__(self, predictor: DocumentReader, *, keep_digits: bool) -> None:
        self._predictor = predictor
        self._keep_digits = keep_digits
        self._pages: list[CompressedBytes] = []
        self._digits = CompressedBytes()
        """The elements of the JSON array `digits`, which is most of a reading and which merging does not change."""

    @property
    def compressed_size(self) -> int:
        return self._digits.compressed_size + sum(page.compressed_size for page in self._pages)

    def add_page(self, page: Reading) -> None:
        """Append the response for the document's next page."""
        self._pages.append(CompressedBytes(encode_json({**page, "digits": []})))
        if self._keep_digits and page["digits"]:
            separator = b"," if self._digits.size else b""
            self._digits.append(separator + encode_json(page["digits"])[1:-1])

    def encode_json(self) -> CompressedBytes:
        """Return the document's `Reading` as JSON."""
        fields = dict(self._predictor.merge_page_responses(self._decode_pages()))
        del fields["digits"]
        body = CompressedBytes(encode_json(fields).removesuffix(b"}") + b',"digits":[')
        body.extend(self._digits)
        body.append(b"]}")
        return body

    def build_rows(self, file: str) -> list[Row]:
        """Return the document's spreadsheet rows, under the name `file`."""
        pages = self._decode_pages()
        return build_rows(file, self._predictor.merge_page_responses(pages), [page["reason"] for page in pages])

    def _decode_pages(self) -> list[Reading]:
        reserve(_MERGE_BYTES_PER_JSON_BYTE * sum(page.size for page in self._pages))
        return [orjson.loads(b"".join(page)) for page in self._pages]
