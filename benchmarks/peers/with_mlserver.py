"""MLServer, which takes the image as base64 in a v2 request."""

import base64

from mlserver import MLModel
from mlserver.types import InferenceRequest, InferenceResponse, ResponseOutput

from benchmarks.peers.handler import ImageHandler


class ImageModel(MLModel):  # type: ignore[misc]
    async def load(self) -> bool:
        self.handle = ImageHandler()
        return True

    async def predict(self, payload: InferenceRequest) -> InferenceResponse:
        label = self.handle(base64.b64decode(payload.inputs[0].data[0]))["label"]
        return InferenceResponse(
            model_name=self.name, outputs=[ResponseOutput(name="label", shape=[1], datatype="BYTES", data=[label])]
        )
