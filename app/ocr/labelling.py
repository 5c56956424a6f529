"""Gives a recognized number its final text and confidence, and a prediction for each digit."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from app.ocr.alphabet import DIGITS, ILLEGIBLE, NUMERALS
from app.ocr.confidence import extract_correctness_features, predict_probability
from app.ocr.pyramid import Pyramid
from app.ocr.recognizer import RecognizedCharacter, RecognizedNumber
from app.ocr.words import mark_uncertain_characters
from app.runtime.card import ReaderCalibration
from app.runtime.classifier import Classifier, Options
from app.runtime.prediction import Candidate, Prediction
from app.vision.decode import Picture
from app.vision.encode import encode_png_data_url

CONFIDENCE_DECIMALS = 6


class LabelledNumber(NamedTuple):
    text: str
    """It contains a `?` if the number is uncertain."""
    confidence: float
    predictions: list[Prediction]
    """One for each digit."""


@dataclass(frozen=True)
class NumberLabeller:
    """Labels digits as the recognizer did, or with `classifier` if there is one."""

    model_name: str
    calibration: ReaderCalibration
    threshold: float
    options: Options
    classifier: Classifier | None

    def label_number(self, number: RecognizedNumber, page: Pyramid) -> LabelledNumber:
        """Label `number`, which is on `page`."""
        if self.classifier:
            return self._label_with_classifier(number, page, self.classifier)
        return self._label_with_recognizer(number, page)

    def _label_with_recognizer(self, number: RecognizedNumber, page: Pyramid) -> LabelledNumber:
        text = number.text
        features = extract_correctness_features(number)
        confidence = 0.0 if ILLEGIBLE in text else predict_probability(features, self.calibration)
        if confidence < self.threshold:
            text = mark_uncertain_characters(text, number.runner_up, number.min_probability_index)
        # If a `?` was inserted between two characters, the positions no longer correspond and no digit is marked.
        aligned_text = text if len(text) == len(number.text) else number.text
        predictions = []
        for character, symbol in zip(number.characters, aligned_text, strict=True):
            if character.text in NUMERALS:
                prediction = self._build_digit_prediction(character, is_uncertain=symbol == "?")
                if self.options.seen:
                    crop = number.text_line.crop_character(page, character.center, character.width, character.height)
                    prediction["seen"] = encode_png_data_url(crop)
                predictions.append(prediction)
        return LabelledNumber(text, confidence, predictions)

    def _build_digit_prediction(self, digit: RecognizedCharacter, *, is_uncertain: bool) -> Prediction:
        """Return the prediction for `digit`. The decoded label is the first candidate, whatever its score."""
        scores = dict(zip(DIGITS, digit.digit_probabilities.tolist(), strict=True))
        ranked_labels = sorted(DIGITS, key=lambda label: (label != digit.text, -scores[label]))
        candidates: list[Candidate] = [
            {"label": label, "score": round(scores[label], CONFIDENCE_DECIMALS)}
            for label in ranked_labels[: self.options.top_k]
        ]
        return {
            "model": self.model_name,
            "label": None if is_uncertain else digit.text,
            "confidence": candidates[0]["score"],
            "reason": "ambiguous" if is_uncertain else None,
            "candidates": candidates,
        }

    def _label_with_classifier(self, number: RecognizedNumber, page: Pyramid, classifier: Classifier) -> LabelledNumber:
        """As `_label_with_recognizer`, but `classifier` labels the digits. The signs and digit count are kept."""
        options = self.options.model_copy(update={"threshold": min(self.threshold, classifier.card.threshold)})
        predictions = []
        for digit in number.digits:
            crop = number.text_line.crop_character(page, digit.center, digit.width, digit.height)
            predictions.append(classifier.predict(Picture.from_pixels(crop), options))
        format_features = extract_correctness_features(number, format_only=True)
        format_confidence = predict_probability(format_features, self.calibration)
        confidence = math.prod((prediction["confidence"] for prediction in predictions), start=format_confidence)
        if confidence < self.threshold and all(prediction["label"] for prediction in predictions):
            weakest_prediction = min(predictions, key=lambda prediction: prediction["confidence"])
            weakest_prediction.update({"label": None, "reason": "ambiguous"})
        # The classifier abstains on a blank crop even at threshold 0. The recognizer's digit is then the fallback.
        labels = (
            prediction["label"] or ("?" if self.threshold else digit.text)
            for prediction, digit in zip(predictions, number.digits, strict=True)
        )
        text = "".join(next(labels) if character in NUMERALS else character for character in number.text)
        return LabelledNumber(text, confidence, predictions)
