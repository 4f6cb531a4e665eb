//! The messages, servers and clients generated from `proto/csi.proto`.

#![allow(clippy::all, clippy::pedantic)]

tonic::include_proto!("csi.v1");
