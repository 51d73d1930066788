"""scikit-learn estimators over the same engine as lineal.fit."""
