//! A client on hyper alone, with a connection for each call, and one that speaks raw bytes.

use std::net::SocketAddr;

use bytes::Bytes;
use http::{HeaderMap, HeaderName, Request, Uri};
use http_body_util::{BodyExt, Full};
use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::task::JoinHandle;

use super::wait::within;

#[derive(Clone)]
pub struct Call {
    request: Request<Full<Bytes>>,
    proxy: Option<SocketAddr>,
    http2: bool,
}

#[derive(Clone, Debug)]
pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: Bytes,
    pub trailers: Option<HeaderMap>,
}

impl Call {
    pub fn new(method: &str, url: &str, body: impl AsRef<[u8]>) -> Self {
        let body = Full::new(Bytes::copy_from_slice(body.as_ref()));
        let request = Request::builder().method(method).uri(url).body(body).unwrap();
        Self { request, proxy: None, http2: false }
    }

    pub fn get(url: &str) -> Self {
        Self::new("GET", url, "")
    }

    pub fn put(url: &str, body: impl AsRef<[u8]>) -> Self {
        Self::new("PUT", url, body)
    }

    pub fn post(url: &str, body: impl AsRef<[u8]>) -> Self {
        Self::new("POST", url, body)
    }

    /// Adds a line, so a name may be repeated.
    pub fn header(mut self, name: &str, value: impl ToString) -> Self {
        let name: HeaderName = name.parse().unwrap();
        self.request.headers_mut().append(name, value.to_string().parse().unwrap());
        self
    }

    /// As with `HTTP_PROXY`.
    pub fn via(self, proxy: SocketAddr) -> Self {
        Self { proxy: Some(proxy), ..self }
    }

    /// HTTP/2 with prior knowledge.
    pub fn h2c(self) -> Self {
        Self { http2: true, ..self }
    }

    pub async fn send(self) -> Reply {
        let what = format!("{} {}", self.request.method(), self.request.uri());
        within(&what, self.try_send()).await.unwrap_or_else(|error| panic!("{what}: {error:#}"))
    }

    /// Sends it in the background. Aborting the task hangs up.
    pub fn spawn(self) -> JoinHandle<Reply> {
        tokio::spawn(self.send())
    }

    /// Has no time-out. Dropping the future hangs up.
    pub async fn try_send(self) -> anyhow::Result<Reply> {
        let Self { mut request, proxy, http2 } = self;
        let authority = request.uri().authority().expect("the URL has a host").to_string();
        let address = proxy.map_or(authority.clone(), |proxy| proxy.to_string());
        let stream = TcpStream::connect(address).await?;
        stream.set_nodelay(true)?;
        let io = TokioIo::new(stream);
        let mut connection = tokio::task::JoinSet::new();
        let response = if http2 {
            let (mut sender, driver) = http2::handshake(TokioExecutor::new(), io).await?;
            connection.spawn(driver);
            sender.send_request(request).await?
        } else {
            request.headers_mut().entry("host").or_insert(authority.parse()?);
            if proxy.is_none() {
                *request.uri_mut() = Uri::from(request.uri().path_and_query().unwrap().clone());
            }
            let (mut sender, driver) = http1::handshake(io).await?;
            connection.spawn(driver);
            sender.send_request(request).await?
        };
        let (head, body) = response.into_parts();
        let body = body.collect().await?;
        let (status, trailers) = (head.status.as_u16(), body.trailers().cloned());
        Ok(Reply { status, headers: head.headers, body: body.to_bytes(), trailers })
    }
}

impl Reply {
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }

    pub fn json(&self) -> serde_json::Value {
        serde_json::from_slice(&self.body).unwrap_or_else(|_| panic!("no JSON in {self:?}"))
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(|value| value.to_str().unwrap())
    }

    /// The code, if this is one of picket's refusals.
    pub fn code(&self) -> Option<String> {
        (self.header("content-type") == Some("application/problem+json"))
            .then(|| self.json()["code"].as_str().unwrap().to_owned())
    }

    #[track_caller]
    pub fn assert_refused(&self, status: u16, code: &str) {
        assert_eq!((self.status, self.code().as_deref()), (status, Some(code)), "{self:?}");
    }

    /// Asserts a 2xx status.
    #[track_caller]
    pub fn ok(self) -> Self {
        assert!((200..300).contains(&self.status), "{self:?}");
        self
    }
}

/// A connection on which the test chooses every byte.
pub struct Raw {
    pub stream: TcpStream,
}

impl Raw {
    pub async fn connect(address: SocketAddr) -> Self {
        let stream = TcpStream::connect(address).await.unwrap();
        stream.set_nodelay(true).unwrap();
        Self { stream }
    }

    pub async fn send(&mut self, bytes: impl AsRef<[u8]>) {
        self.stream.write_all(bytes.as_ref()).await.unwrap();
    }

    /// Reads up to and including `end`, and no further.
    pub async fn read_until(&mut self, end: &str) -> String {
        let mut bytes = Vec::new();
        while !bytes.ends_with(end.as_bytes()) {
            match within(end, self.stream.read_u8()).await {
                Ok(byte) => bytes.push(byte),
                Err(error) => panic!("{error} before {end:?}: {}", bytes.escape_ascii()),
            }
        }
        String::from_utf8_lossy(&bytes).into_owned()
    }

    /// All that comes until the other side closes or resets.
    pub async fn read_to_end(&mut self) -> String {
        let mut bytes = Vec::new();
        let _ = within("the connection to end", self.stream.read_to_end(&mut bytes)).await;
        String::from_utf8_lossy(&bytes).into_owned()
    }

    /// One HTTP/1 answer. Its body is read only where it has a `Content-Length`.
    pub async fn reply(&mut self) -> Reply {
        let head = self.read_until("\r\n\r\n").await;
        let lines = head.lines().skip(1).filter_map(|line| line.split_once(": "));
        let headers = lines.map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()));
        let (status, headers) = (head[9..12].parse().unwrap(), headers.collect());
        let reply = Reply { status, headers, body: Bytes::new(), trailers: None };
        let mut body = vec![0; reply.header("content-length").map_or(0, |it| it.parse().unwrap())];
        within("the answer's body", self.stream.read_exact(&mut body)).await.unwrap();
        Reply { body: body.into(), ..reply }
    }
}
