//! Receipts and signed journals.
