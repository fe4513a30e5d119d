"""The thesis's learner, which takes one observation at a time, with its rates, stages and criteria."""

from eigenstream.models.sequential.training_data import TrainingData
from eigenstream.models.sequential.training_loop import TrainingResult, train_on_stored, train_on_stream

__all__ = ["TrainingData", "TrainingResult", "train_on_stored", "train_on_stream"]
