//! `paddock bench`, as a program, against Paddock and against servers that misbehave.

use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::Duration;

use paddock::{Config, Server};

const BUILT_IN_NODES: u64 = 5;

fn start(servers: &str, flags: &str) -> Child {
    Command::new(env!("CARGO_BIN_EXE_paddock"))
        .args(["bench", "--server", servers])
        .args(flags.split_whitespace())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap()
}

/// The standard output of a success, or the standard error of a failure.
fn finish(child: Child) -> Result<String, String> {
    let output = child.wait_with_output().unwrap();
    let [stdout, stderr] =
        [output.stdout, output.stderr].map(|out| String::from_utf8(out).unwrap());
    match output.status.code() {
        Some(0) => Ok(stdout),
        Some(1 | 2) => Err(stderr),
        _ => panic!("{}: {stderr}", output.status),
    }
}

fn bench(address: SocketAddr, flags: &str) -> Result<String, String> {
    finish(start(&address.to_string(), &format!("--warm-up 0s {flags}")))
}

fn node_count(address: SocketAddr) -> u64 {
    let mut socket = TcpStream::connect(address).unwrap();
    socket.write_all(b"srvr").unwrap();
    let status = io::read_to_string(socket).unwrap();
    status.lines().find_map(|line| line.strip_prefix("Node count: ")).unwrap().parse().unwrap()
}

#[track_caller]
fn assert_contains(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in {text:?}");
}

#[test]
fn each_workload_makes_its_requests_and_cleans_up() {
    let server = Server::start(Config::in_memory()).unwrap();
    for workload in ["read", "write", "mixed", "create"] {
        let flags = format!("--workload {workload} --requests 5000");
        let report = bench(server.address(), &flags).unwrap();
        assert_contains(&report, &format!("workload     {workload}"));
        assert_contains(&report, "requests     5000 in ");
        assert_eq!(node_count(server.address()), BUILT_IN_NODES);
    }
}

#[test]
fn a_watch_round_ends_when_every_connection_has_heard() {
    let server = Server::start(Config::in_memory()).unwrap();
    let report = bench(server.address(), "--workload watch --connections 40 --requests 7").unwrap();
    assert_contains(&report, "requests     7 in ");
    assert_eq!(node_count(server.address()), BUILT_IN_NODES);
}

#[test]
fn a_fixed_rate_makes_every_request_that_falls_due() {
    let server = Server::start(Config::in_memory()).unwrap();
    for shape in ["--connections 1 --depth 1", "--connections 5"] {
        let report = bench(server.address(), &format!("{shape} --rate 5000 --duration 100ms"));
        assert_contains(&report.unwrap(), "requests     500 in ");
    }
}

#[test]
fn a_rate_that_the_server_cannot_keep_fails_the_run() {
    let flags = "--connections 1 --depth 1 --nodes 1 --rate 1000000000 --timeout 1s";
    assert_contains(&bench(mock(|_, _| {}), flags).unwrap_err(), "fallen 1s behind --rate");
}

#[test]
fn kept_nodes_serve_later_runs_until_one_does_not_keep_them() {
    let server = Server::start(Config::in_memory()).unwrap();
    for (flags, left) in [("--keep", 11), ("--reuse --keep", 11), ("--reuse", 0)] {
        bench(server.address(), &format!("--nodes 10 --requests 100 {flags}")).unwrap();
        assert_eq!(node_count(server.address()), BUILT_IN_NODES + left);
    }
    assert_contains(&bench(server.address(), "--reuse").unwrap_err(), "NoNode");
}

#[test]
fn json_is_one_line_with_the_settings_and_the_figures() {
    let server = Server::start(Config::in_memory()).unwrap();
    let flags = "--workload mixed --read-percent 25 --connections 3 --depth 7 --value-size 2 \
                 --nodes 11 --requests 500 --json";
    let json = bench(server.address(), flags).unwrap();
    let (settings, figures) = json.split_once(r#""seconds":"#).unwrap();
    let expected = concat!(
        r#"{"workload":"mixed","read_percent":25,"connections":3,"depth":7,"value_bytes":2,"#,
        r#""nodes":11,"requests":500,"#,
    );
    assert_eq!(settings, expected);
    let shape = figures.replace(|c: char| c.is_ascii_digit() || c == '.', "");
    let expected = r#","requests_per_second":,"latency_us":{"p":,"p":,"p":,"p":,"max":}}"#;
    assert_eq!(shape, format!("{expected}\n"));
}

#[test]
fn a_timed_run_over_a_list_of_servers_also_deletes_what_its_warm_up_created() {
    let server = Server::start(Config::in_memory()).unwrap();
    let servers = format!("{0},{0}", server.address());
    finish(start(&servers, "--workload create --warm-up 20ms --duration 20ms")).unwrap();
    assert_eq!(node_count(server.address()), BUILT_IN_NODES);
}

#[test]
fn values_may_be_empty_or_a_megabyte() {
    let server = Server::start(Config::in_memory()).unwrap();
    for size in [0, 1_000_000] {
        let flags = "--workload mixed --read-percent 50 --connections 2 --nodes 3 --requests 80";
        let report = bench(server.address(), &format!("{flags} --value-size {size}")).unwrap();
        assert_contains(&report, "requests     80 in ");
    }
}

#[test]
fn a_value_that_costs_every_connection_is_explained_and_cleaned_up_after() {
    let server = Server::start(Config::in_memory()).unwrap();
    let failure = bench(server.address(), "--connections 1 --value-size 2000000").unwrap_err();
    assert_contains(&failure, "jute.maxbuffer");
    assert_eq!(node_count(server.address()), BUILT_IN_NODES);
}

#[test]
fn an_interrupted_run_cleans_up() {
    let server = Server::start(Config::in_memory()).unwrap();
    let mut child = start(&server.address().to_string(), "--connections 2 --duration 1m");
    while node_count(server.address()) == BUILT_IN_NODES {
        assert_eq!(child.try_wait().unwrap(), None);
        thread::sleep(Duration::from_millis(5));
    }
    let interrupt = format!("kill -INT {}", child.id());
    assert!(Command::new("sh").args(["-c", &interrupt]).status().unwrap().success());
    assert_eq!(finish(child), Err("paddock: interrupted\n".into()));
    assert_eq!(node_count(server.address()), BUILT_IN_NODES);
}

/// Turns the right reply to a read into the one to send, or into none.
type Tamper = fn(&mut Vec<u8>, &TcpStream);

/// Starts a server that holds one value, and is right about everything but reads.
fn mock(tamper: Tamper) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    thread::spawn(move || {
        listener.incoming().for_each(|socket| drop(serve(&socket.unwrap(), tamper)))
    });
    address
}

fn serve(mut socket: &TcpStream, tamper: Tamper) -> io::Result<()> {
    const CREATE: u8 = 1;
    const GET_DATA: u8 = 4;
    const SYNC: u8 = 9;

    read_buffer(&mut socket)?;
    let (version, timeout_ms, session) = ([0; 4], 30_000_i32.to_be_bytes(), [1; 8]);
    socket
        .write_all(&buffer(&[&version[..], &timeout_ms, &session, &buffer(&[0; 16])].concat()))?;
    let mut value = Vec::new();
    loop {
        let request = read_buffer(&mut socket)?;
        let (xid, opcode, mut body) = (&request[..4], request[7], &request[8..]);
        let mut reply = [xid, &[0; 12]].concat();
        if let CREATE | SYNC = opcode {
            reply.extend(buffer(&read_buffer(&mut body)?));
        }
        if opcode == CREATE {
            value = read_buffer(&mut body)?;
        }
        if opcode == GET_DATA {
            let stat = [&[0; 52][..], &(value.len() as i32).to_be_bytes(), &[0; 12]].concat();
            reply.extend([buffer(&value), stat].concat());
            tamper(&mut reply, socket);
        }
        if !reply.is_empty() {
            socket.write_all(&buffer(&reply))?;
        }
    }
}

fn buffer(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as i32).to_be_bytes(), bytes].concat()
}

fn read_buffer(source: &mut impl Read) -> io::Result<Vec<u8>> {
    let mut length = [0; 4];
    source.read_exact(&mut length)?;
    let mut bytes = vec![0; u32::from_be_bytes(length) as usize];
    source.read_exact(&mut bytes).map(|()| bytes)
}

const ONE_NODE: &str = "--connections 1 --depth 1 --nodes 1 --requests 3";

#[test]
fn a_wrong_reply_or_a_lost_connection_fails_the_run() {
    bench(mock(|_, _| {}), ONE_NODE).unwrap();
    let cases: [(Tamper, &str); 6] = [
        (|reply, _| reply[3] = 99, "the reply has xid 99"),
        (|reply, _| reply[12..16].copy_from_slice(&(-101_i32).to_be_bytes()), "-101 (NoNode)"),
        (|reply, _| reply[19] = 99, "99 bytes of data, not 100"),
        (|reply, _| reply[70] ^= 1, "data is not what was written"),
        (|reply, _| reply.truncate(130), "malformed"),
        (|_, socket| socket.shutdown(Shutdown::Both).unwrap(), "the server hung up"),
    ];
    for (tamper, expected) in cases {
        let failure = bench(mock(tamper), ONE_NODE).unwrap_err();
        assert_contains(&failure, "getData /paddock-bench-");
        assert_contains(&failure, expected);
        assert_eq!(failure.lines().count(), 1, "{failure}");
    }
}

#[test]
fn a_server_that_stops_answering_fails_the_run() {
    let address = mock(|reply, _| reply.clear());
    let failure = bench(address, &format!("{ONE_NODE} --timeout 300ms")).unwrap_err();
    assert_contains(&failure, "no reply in 300ms");
}

#[test]
fn a_refused_handshake_points_at_the_connection_limit() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    thread::spawn(move || read_buffer(&mut listener.accept()?.0));
    assert_contains(&bench(address, ONE_NODE).unwrap_err(), "maxClientCnxns");
}
