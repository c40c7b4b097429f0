"""The default multiclass method."""

from pydantic import Field

from app.calibration.methods.method import Fitted, Method, Options
from app.calibration.methods.multiclass import temperature
from app.calibration.sample import Sample


class AutoOptions(Options):
    preserve_accuracy: bool = Field(False, description="Never change the predicted class.")


def fit(sample: Sample, options: AutoOptions) -> Fitted:
    return temperature.fit(sample, temperature.TemperatureOptions())


AUTO = Method("auto", "multiclass", "Temperature scaling.", fit, temperature.load, AutoOptions)
