//! Docker's API, as real clients use it. Every image is a stand-in, made here or by a need.

pub mod fixture;
mod requests;

mod needs_docker {
    mod needs_busybox {
        mod clients;
        mod compose;
        mod containers;
        mod grants;
        mod images;
        mod own_engine;
        mod roles;
    }
}
