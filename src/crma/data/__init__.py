"""Reading folders, decoding images and drawing batches."""
