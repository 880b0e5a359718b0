//! `image build`.
