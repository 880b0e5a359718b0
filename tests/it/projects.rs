//! Published projects, tested under `coldroom qa`.
