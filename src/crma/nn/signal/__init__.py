"""Features, alignment and a network for signals, in operations that ONNX has too."""
