//! A CSI driver for Amazon EBS. `docs/architecture.md` is the map of this crate.
