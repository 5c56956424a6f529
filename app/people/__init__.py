"""Face recognition: enrolment, storage, matching, and the photo library."""
