//! Policy files and flags.
