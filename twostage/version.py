"""The version of the product, which stored fits and results carry."""

VERSION = "0.4.0"
