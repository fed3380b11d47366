//! A tenure, held through a sidecar's local API for as long as one connection stays open.

use std::io::ErrorKind;
use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use anyhow::{Context, bail};
use bytes::{Bytes, BytesMut};
use http::{Request, StatusCode};
use http_body_util::{BodyExt, Empty};
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};
use tokio::net::TcpStream;

use crate::clock::Moment;
use crate::fence::Fence;

pub enum Answer {
    Granted(Grant, Hold),
    /// Another member holds the lease, and we chose not to wait.
    Taken,
    NoSidecar,
    /// The sidecar went away before it granted anything.
    Interrupted,
}

#[derive(Deserialize)]
pub struct Grant {
    pub fence: Fence,
    pub shard: String,
    pub proxy: SocketAddr,
    #[serde(rename = "deadline_ns", deserialize_with = "moment")]
    pub deadline: Moment,
}

#[derive(Deserialize)]
pub enum News {
    #[serde(rename = "deadline_ns", deserialize_with = "moment")]
    Renewed(Moment),
    #[serde(rename = "revoked")]
    Revoked(String),
}

fn moment<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Moment, D::Error> {
    let nanos = String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)?;
    Ok(Moment { nanos })
}

pub struct Hold {
    socket: OwnedFd,
    body: Incoming,
    unread: BytesMut,
}

impl Hold {
    pub async fn request(
        api: SocketAddr,
        service: &str,
        lease: &str,
        wait: bool,
    ) -> anyhow::Result<Answer> {
        let stream = match TcpStream::connect(api).await {
            Err(error) if error.kind() == ErrorKind::ConnectionRefused => {
                return Ok(Answer::NoSidecar);
            }
            stream => stream.with_context(|| format!("cannot reach the sidecar at {api}"))?,
        };
        let socket = stream.as_fd().try_clone_to_owned()?;
        let (mut sender, connection) =
            hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
        tokio::spawn(connection);
        let wait = if wait { "" } else { "&wait=false" };
        let request = Request::post(format!("/v1/leases/{lease}/hold?service={service}{wait}"))
            .header(http::header::HOST, api.to_string())
            .body(Empty::<Bytes>::new())?;
        let Ok(response) = sender.send_request(request).await else {
            return Ok(Answer::Interrupted);
        };
        let status = response.status();
        let mut hold = Self { socket, body: response.into_body(), unread: BytesMut::new() };
        match status {
            StatusCode::OK => Ok(match hold.line().await? {
                Some(grant) => Answer::Granted(grant, hold),
                None => Answer::Interrupted,
            }),
            StatusCode::NOT_FOUND => Ok(Answer::NoSidecar),
            StatusCode::SERVICE_UNAVAILABLE if !wait.is_empty() => Ok(Answer::Taken),
            StatusCode::SERVICE_UNAVAILABLE => Ok(Answer::Interrupted),
            _ => {
                let body = hold.body.collect().await?.to_bytes();
                bail!("the sidecar at {api} answered {status}: {}", String::from_utf8_lossy(&body))
            }
        }
    }

    /// The next word from the sidecar. Anything but a renewal ends the tenure.
    pub async fn news(&mut self) -> News {
        match self.line().await {
            Ok(Some(news)) => news,
            Ok(None) => News::Revoked("sidecar-gone".into()),
            Err(error) => News::Revoked(format!("{error:#}")),
        }
    }

    pub fn socket(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }

    async fn line<T: DeserializeOwned>(&mut self) -> anyhow::Result<Option<T>> {
        loop {
            if let Some(end) = self.unread.iter().position(|byte| *byte == b'\n') {
                let line = self.unread.split_to(end + 1);
                return serde_json::from_slice(&line).context("cannot read the sidecar's answer");
            }
            let Some(Ok(frame)) = self.body.frame().await else { return Ok(None) };
            self.unread.extend(frame.into_data().unwrap_or_default());
        }
    }
}
