"""Numerical building blocks: arrays in, arrays out."""

from isoline.kernels.svm.fit import SvmFit, fit_svm
from isoline.kernels.svm.theory import excess_mass, limit_function

__all__ = ["SvmFit", "excess_mass", "fit_svm", "limit_function"]
