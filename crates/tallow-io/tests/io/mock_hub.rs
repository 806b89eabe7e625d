//! A hub on the loopback interface, whose replies a test can rewrite.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

pub const COMMIT: &str = "0123456789abcdef0123456789abcdef01234567";

#[derive(Clone, Debug)]
pub struct Request {
    pub method: String,
    pub path: String,
    pub headers: BTreeMap<String, String>,
}

pub struct Reply {
    pub status: u16,
    pub headers: BTreeMap<&'static str, String>,
    pub body: Vec<u8>,
}

impl Reply {
    pub fn status(status: u16) -> Self {
        Self { status, headers: BTreeMap::new(), body: Vec::new() }.with("content-length", 0)
    }

    /// The hub's answer for a file with this content, or for the range of it that was asked for.
    pub fn file(request: &Request, content: &[u8]) -> Self {
        let range = request.headers.get("range").map(|range| range["bytes=".len()..].trim_end_matches('-'));
        let start = range.map_or(0, |start| start.parse().unwrap());
        let mut hasher = DefaultHasher::new();
        content.hash(&mut hasher);
        Self { body: content[start..].to_vec(), ..Self::status(if start > 0 { 206 } else { 200 }) }
            .with("content-length", content.len() - start)
            .with("content-range", format!("bytes {start}-{}/{}", content.len() - 1, content.len()))
            .with("etag", format!("W/\"{:x}\"", hasher.finish()))
            .with("x-repo-commit", COMMIT)
    }

    pub fn with(mut self, name: &'static str, value: impl ToString) -> Self {
        self.headers.insert(name, value.to_string());
        self
    }
}

pub struct MockHub {
    pub url: String,
    requests: Arc<Mutex<Vec<Request>>>,
}

impl MockHub {
    pub fn start(answer: impl Fn(&Request) -> Reply + Send + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let hub =
            Self { url: format!("http://{}", listener.local_addr().unwrap()), requests: Arc::default() };
        let requests = hub.requests.clone();
        thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let request = read_request(&stream);
                requests.lock().unwrap().push(request.clone());
                let Reply { status, headers, body } = answer(&request);
                let headers: String =
                    headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
                let head = format!("HTTP/1.1 {status} Mock\r\nconnection: close\r\n{headers}\r\n");
                let body = if request.method == "HEAD" { &[] } else { body.as_slice() };
                let _ = stream.write_all(&[head.as_bytes(), body].concat());
            }
        });
        hub
    }

    /// The requests since the last call.
    pub fn requests(&self) -> Vec<Request> {
        std::mem::take(&mut self.requests.lock().unwrap())
    }
}

fn read_request(stream: &TcpStream) -> Request {
    let mut lines = BufReader::new(stream).lines().map(Result::unwrap).take_while(|line| !line.is_empty());
    let first = lines.next().unwrap();
    let mut words = first.split(' ').map(str::to_owned);
    let header =
        |line: String| line.split_once(": ").map(|(name, value)| (name.to_lowercase(), value.into()));
    Request {
        method: words.next().unwrap(),
        path: words.next().unwrap(),
        headers: lines.filter_map(header).collect(),
    }
}
