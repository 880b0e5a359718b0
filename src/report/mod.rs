//! Views of stored records.
