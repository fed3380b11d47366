//! What is measured. A peer gets the same requests as picket, and adds two headers to each.

use crate::proxies::Proxy::{self, *};

pub struct Case {
    pub name: &'static str,
    pub way: Way,
    pub traffic: Traffic,
    pub peers: &'static [Proxy],
}

/// The part of picket that the requests go through.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Way {
    ListenPort,
    HttpProxy,
    Intercepted,
    ListenPortToTls,
    WithContext,
    Admission,
    AdmissionByBody,
    AdmissionWithJwt,
    Forwarding,
    Gate,
    GateWithEffects,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Traffic {
    /// Over 64 connections.
    Put {
        bytes: usize,
    },
    PutOnNewConnections,
    LargeGet,
    /// Over 8 connections of 8 streams, as is `Grpc`.
    Http2Get,
    Grpc,
}

impl Traffic {
    pub fn is_http2(self) -> bool {
        matches!(self, Self::Http2Get | Self::Grpc)
    }
}

pub const SMALL: Traffic = Traffic::Put { bytes: 256 };
const PLAIN: &[Proxy] = &[Haproxy, Nginx, Envoy];

const fn case(name: &'static str, way: Way, traffic: Traffic, peers: &'static [Proxy]) -> Case {
    Case { name, way, traffic, peers }
}

pub const CASES: &[Case] = &[
    case(
        "Stamped 256-byte PUT",
        Way::ListenPort,
        SMALL,
        &[Haproxy, Nginx, NginxAsking, Envoy, EnvoyAsking],
    ),
    case("The same through `HTTP_PROXY`", Way::HttpProxy, SMALL, &[Haproxy]),
    case("The same, intercepted", Way::Intercepted, SMALL, &[Haproxy]),
    case("The same with a context", Way::WithContext, SMALL, &[Haproxy]),
    case("TLS to the resource", Way::ListenPortToTls, SMALL, PLAIN),
    case("A new connection for each request", Way::ListenPort, Traffic::PutOnNewConnections, PLAIN),
    case("GET of 1 MiB", Way::ListenPort, Traffic::LargeGet, PLAIN),
    case("PUT of 1 MiB", Way::ListenPort, Traffic::Put { bytes: 1 << 20 }, PLAIN),
    case("Small GET over h2c", Way::ListenPort, Traffic::Http2Get, &[Haproxy, Envoy]),
    case("Unary gRPC", Way::ListenPort, Traffic::Grpc, &[Haproxy, Envoy]),
    case("Admission, key in the path", Way::Admission, SMALL, &[Haproxy]),
    case("Admission, key in a JSON body", Way::AdmissionByBody, SMALL, &[Haproxy]),
    case(
        "Admission, key in 64 KiB of JSON",
        Way::AdmissionByBody,
        Traffic::Put { bytes: 1 << 16 },
        &[Haproxy],
    ),
    case("Admission with a JWT", Way::AdmissionWithJwt, SMALL, &[Haproxy]),
    case("Forwarding to the owner", Way::Forwarding, SMALL, &[Haproxy]),
    case("The gate", Way::Gate, SMALL, &[Haproxy]),
    case("The gate with `Picket-Effect`", Way::GateWithEffects, SMALL, &[Haproxy]),
];
