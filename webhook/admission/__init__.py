"""The admission webhook: from an AdmissionReview to a verdict."""
