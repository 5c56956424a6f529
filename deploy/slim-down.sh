#!/bin/sh
# Removes from a virtual environment what serving never uses. The Dockerfile runs it.
set -eu
python="$1/bin/python"
"$python" -m pip uninstall --quiet --yes fsspec hf-xet watchfiles websockets setuptools pip
cd "$1"/lib/python*/site-packages

# The Python module has onnxruntime linked in; the library is for C programs.
rm -rf onnxruntime/capi/libonnxruntime.so.* onnxruntime/transformers onnxruntime/quantization onnxruntime/tools
rm -rf onnx/backend onnx/reference numpy/f2py numpy/distutils numpy/_core/lib numpy/random/lib numpy/random/_examples
rm -f numpy/_core/_simd.*.so numpy/_core/*_tests.*.so
rm -rf sqlalchemy/testing sqlalchemy/orm huggingface_hub/cli huggingface_hub/inference
find pygments/lexers -name '*.py' ! -name __init__.py ! -name _mapping.py ! -name special.py ! -name python.py -delete
rm -f fivesight_models/*/weights.npz # for training
rm -f fastapi_offline/static/redoc.standalone.js ./*.dist-info/RECORD onnx/*.proto onnx/*.proto3
rm -f PIL/_imagingft.* pillow.libs/libfreetype-* pillow.libs/libharfbuzz-* pillow.libs/libbrotli* # for drawing text
# Of imagecodecs, only the JPEG XL codec is used.
find imagecodecs -name '*.so' ! -name '_jpegxl.*' ! -name '_shared*' -delete
find imagecodecs.libs -type f ! -name 'libjxl*' ! -name 'libbrotli*' ! -name 'liblcms2*' -delete
find . -type d \( -name tests -o -name __pycache__ \) -prune -exec rm -rf {} +
find . \( -name '*.pyi' -o -name '*.pyx' -o -name '*.c' -o -name '*.cc' -o -name '*.h' \) -delete
# Only these: stripping breaks libraries that auditwheel has rewritten.
find ml_dtypes uvloop httptools sqlalchemy yaml onnx onnxruntime pydantic_core numpy/random pypdfium2_raw safetensors google \
  -name '*.so' -exec strip {} +

# The root will be read-only, so compile now. Bytecode without docstrings replaces the source, except in the packages
# that read their own: ours, and OpenCV.
"$python" -m compileall -q app cv2
sources() { find . -name '*.py' ! -path './app/*' ! -path './cv2/*' "$@"; }
sources -exec "$python" -m compileall -q -b -o 2 {} +
sources -delete
"$python" -B -c "import app.cli, app.main, app.runtime.hub, app.vision.sandbox.jpeg_xl, alembic.command, onnx, psycopg, uvloop"
