"""RapidOCR at its defaults behind FastAPI, with its boxes joined into lines."""

from typing import Any

from fastapi import FastAPI, Request
from rapidocr import RapidOCR

app = FastAPI()
engine = RapidOCR()


@app.post("/read")
async def read(request: Request, crop: bool = False) -> dict[str, str]:
    """Read the request body. `crop` skips detection, which is faster and more accurate on an image of one number."""
    result = engine(await request.body(), use_det=not crop, use_cls=not crop, use_rec=True)
    if crop or not result.txts:
        return {"text": " ".join(result.txts or ())}
    lines: list[list[tuple[Any, str]]] = []
    for box, text in sorted(zip(result.boxes, result.txts, strict=True), key=lambda word: word[0][:, 1].mean()):
        if not lines or box[:, 1].mean() > lines[-1][-1][0][:, 1].max():  # centered below the previous word
            lines.append([])
        lines[-1].append((box, text))
    sorted_lines = (sorted(line, key=lambda word: word[0][:, 0].min()) for line in lines)
    return {"text": "\n".join(" ".join(text for _, text in line) for line in sorted_lines)}
