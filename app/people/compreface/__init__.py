"""CompreFace's recognition, detection and verification API, so that its clients need only a new base URL.

Its `similarity` is our confidence, which also has 0.5 at the threshold.
"""

from app.people.compreface.management import router
from app.people.compreface.protocol import CrossOriginMiddleware, make_error_response
from app.people.compreface.recognition import recognition_router

__all__ = ["CrossOriginMiddleware", "make_error_response", "recognition_router", "router"]
