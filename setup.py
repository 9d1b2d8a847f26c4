from setuptools import setup

setup(cffi_modules=["native/build.py:core", "native/build.py:isx"])
