//! Claims, regressions, the ledger and resume.
