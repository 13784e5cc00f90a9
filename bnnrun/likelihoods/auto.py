"""The likelihood that suits the target."""

from bnnrun.data.schema import Target
from bnnrun.likelihoods import categorical, gaussian
from bnnrun.likelihoods.base import LikelihoodOptions, Noise


class Options(LikelihoodOptions):
    def settled(self, target: Target, usual_noise: Noise) -> LikelihoodOptions:
        name, kind = ("gaussian", gaussian.Options) if target.classes is None else ("categorical", categorical.Options)
        return kind(name=name, noise=self.noise, calibrate=self.calibrate).settled(target, usual_noise)
