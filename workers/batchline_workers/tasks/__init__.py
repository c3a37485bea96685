"""The workers that stand around a model: readers of images and text, and writers of answers."""
