//! `coldroom doctor`.
