"""The papers' recognisers and verifiers, on one core of cepstra, mixtures and hidden Markov models."""
