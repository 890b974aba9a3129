"""Numerical building blocks: arrays in, arrays out."""

from isoline.kernels.svm import SvmFit, fit_svm

__all__ = ["SvmFit", "fit_svm"]
