"""Users' own backbones: timm models, and .keras and .tflite files. No code that comes with them is run."""
