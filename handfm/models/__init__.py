"""The models: one file for each, behind the interface in `base.py`."""

from handfm.models.afm import AFM
from handfm.models.base import Model
from handfm.models.deepfm import DeepFM
from handfm.models.ffm import FFM
from handfm.models.fm import FM

MODELS: dict[str, type[Model]] = {model.name: model for model in (FM, FFM, AFM, DeepFM)}
