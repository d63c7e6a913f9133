//! The head of an HTTP request, read and written again.

use anyhow::{Result, ensure};
use tokio::io::{AsyncRead, AsyncReadExt};

pub(super) const HEAD_BYTES: usize = 64 << 10;

#[derive(Debug, PartialEq)]
pub(super) struct RequestHead {
    pub method: String,
    pub target: String,
    version: u8,
    pub headers: Vec<(String, Vec<u8>)>,
    /// What has come after the head so far.
    pub rest: Vec<u8>,
}

impl RequestHead {
    /// Reads a request's head. `received` is what has been read from the client already.
    pub async fn read(client: &mut (impl AsyncRead + Unpin), mut received: Vec<u8>) -> Result<Self> {
        loop {
            if let Some(request) = Self::parse(&received)? {
                return Ok(request);
            }
            received.reserve(8 << 10);
            ensure!(received.len() < HEAD_BYTES && client.read_buf(&mut received).await? > 0, "that is no request");
        }
    }

    /// Returns `None` while the head is not whole.
    fn parse(received: &[u8]) -> Result<Option<Self>> {
        let mut headers = [httparse::EMPTY_HEADER; 100];
        let mut request = httparse::Request::new(&mut headers);
        let httparse::Status::Complete(length) = request.parse(received)? else { return Ok(None) };
        Ok(Some(Self {
            method: request.method.unwrap_or_default().into(),
            target: request.path.unwrap_or_default().into(),
            version: request.version.unwrap_or(1),
            headers: request.headers.iter().map(|header| (header.name.into(), header.value.into())).collect(),
            rest: received[length..].into(),
        }))
    }

    pub fn is_tunnel(&self) -> bool {
        self.method == "CONNECT"
    }

    pub fn set_header(&mut self, name: &str, value: Option<&[u8]>) {
        self.headers.retain(|(other, _)| !other.eq_ignore_ascii_case(name));
        self.headers.extend(value.map(|value| (name.into(), value.into())));
    }

    /// Returns the bytes for a server, with `Connection: close` unless the request is an upgrade. The client would
    /// otherwise send its next request, which nothing here has read, down the same connection.
    pub fn into_closing_request_bytes(mut self) -> Vec<u8> {
        self.set_header("Proxy-Connection", None);
        if !self.headers.iter().any(|(name, _)| name.eq_ignore_ascii_case("upgrade")) {
            self.set_header("Connection", Some(b"close"));
        }
        let mut bytes = format!("{} {} HTTP/1.{}\r\n", self.method, self.target, self.version).into_bytes();
        for (name, value) in &self.headers {
            bytes.extend([name.as_bytes(), b": ", value, b"\r\n"].concat());
        }
        [&bytes[..], b"\r\n", &self.rest].concat()
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn a_request_is_passed_on_once_its_head_is_whole(
            target in "/[a-z?=&%]{0,20}",
            headers in "(X-[A-Za-z]{1,8}: [!-~]{1,20}\r\n){0,5}",
            body in "[ -~\r\n]{0,40}",
        ) {
            let head = format!("POST {target} HTTP/1.1\r\nconnection: keep-alive\r\n{headers}\r\n");
            let is_partial = |length: usize| RequestHead::parse(&head.as_bytes()[..length]).unwrap().is_none();
            prop_assert!((0..head.len()).all(is_partial));
            let request = RequestHead::parse(format!("{head}{body}").as_bytes()).unwrap().unwrap();
            let passed_on = format!("POST {target} HTTP/1.1\r\n{headers}Connection: close\r\n\r\n{body}");
            prop_assert_eq!(String::from_utf8(request.into_closing_request_bytes()).unwrap(), passed_on);
        }
    }
}
