"""The solver, trees and estimators."""
