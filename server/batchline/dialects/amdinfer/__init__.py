"""The dialect of AMD's inference server, amdinfer."""
