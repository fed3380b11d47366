//! The server behind every proxy. It refuses a request with no fence, so a run shows that each
//! stamp arrived.

use std::path::Path;

use bytes::Bytes;
use http::{HeaderMap, HeaderValue};
use http_body_util::BodyExt;
use picket::config::Tls;
use picket::http::{
    Body, Client, Code, HalfClose, Handler, Port, Refusal, Request, Response, Server, Workers,
    headers,
};

use crate::rig::{ORIGIN, ORIGIN_TLS, address};

static LARGE: [u8; 1 << 20] = [b'x'; 1 << 20];

struct Origin;

impl Handler for Origin {
    async fn handle(&self, mut request: Request, _: &Client) -> Result<Response, Refusal> {
        if !request.headers().contains_key(headers::FENCE) {
            return Err(Code::Unfenced.because("The stamp did not arrive."));
        }
        while let Some(Ok(_)) = request.body_mut().frame().await {}
        if headers::is_grpc(request.headers()) {
            let trailers = HeaderMap::from_iter([(
                "grpc-status".parse().expect("a name"),
                HeaderValue::from(0),
            )]);
            let mut response =
                Response::new(Body::whole(Bytes::from_static(&[0; 5]), Some(trailers)));
            response
                .headers_mut()
                .insert("content-type", HeaderValue::from_static("application/grpc"));
            return Ok(response);
        }
        let body: &[u8] = if request.uri().path().ends_with("/large") { &LARGE } else { b"{}\n" };
        Ok(Response::new(Bytes::from_static(body).into()))
    }
}

pub fn serve(folder: &Path) -> anyhow::Result<()> {
    let tls = Tls {
        cert_file: Some(folder.join("cert.pem")),
        key_file: Some(folder.join("key.pem")),
        ..Tls::default()
    };
    picket::cli::block_on(async {
        let server = Server::new(HalfClose::HungUp);
        let mut ports = Vec::new();
        for (port, tls) in [(ORIGIN_TLS, Some(picket::tls::server(&tls)?)), (ORIGIN, None)] {
            ports.push(server.listen(
                Port::bind(address(port), "the benchmark")?,
                &Workers::here(),
                tls,
                Origin.into(),
            ));
        }
        std::future::pending().await
    })
}
