//! What belongs to a candidate.
