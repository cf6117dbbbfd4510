"""Numerical building blocks on NumPy arrays, shared by the prediction methods. They know no RDF, store or task."""
