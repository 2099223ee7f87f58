//! What the commands say.

use serde_json::json;

use super::*;

#[test]
fn every_listed_command_answers_and_names_itself() {
    let (_server, admin) = start("");
    let index = get(admin, "/commands");
    let names: Vec<_> =
        index.text().lines().map(|line| line.split(['>', '<']).nth(2).unwrap()).collect();
    assert_eq!(names.len(), 28);
    for name in names.into_iter().filter(|name| !["leader", "restore", "snapshot"].contains(name)) {
        assert_eq!(run(admin, &format!("{name}?traceMask=7"))["command"], name);
    }
    assert_eq!(run(admin, "gtmk")["tracemask"], 7);
    assert_contains(get(admin, "/commands/ruok").text(), r#""error" : null"#);
}

#[test]
fn an_unknown_command_is_an_error_in_a_success() {
    let (_server, admin) = start("");
    let answer = get(admin, "/commands/%22nope");
    assert_eq!((answer.status, &answer.json()["error"]), (200, &json!("Unknown command: %22nope")));
    assert_eq!(send(admin, "DELETE /commands/ruok", "", b"").status, 405);
    assert_eq!(get(admin, "/other").status, 404);
}

#[test]
fn listings_show_sessions_with_their_paths() {
    let (server, admin) = start("");
    let (mut client, path) = (server.client(), r#"/a": <b>\"#);
    client.run(Request::create_ephemeral(path));
    client.run(Request::watch_node(path));
    let id = client.session.id;

    let by_session = json!({ id.to_string(): [path] });
    assert_eq!(run(admin, "watches")["session_id_to_watched_paths"], by_session);
    assert_eq!(run(admin, "dump")["session_id_to_ephemeral_paths"], by_session);
    assert_eq!(run(admin, "watches_by_path")["path_to_session_ids"], json!({ path: [id] }));
    assert_eq!(run(admin, "watch_summary")["num_total_watches"], 1);
    let connection = &run(admin, "connections")["connections"][0];
    assert_eq!((&connection["session_id"], &connection["packets_sent"]), (&json!(id), &json!(3)));
}

#[test]
fn requests_on_one_connection_are_answered_in_order() {
    let (_server, admin) = start("");
    let requests = "GET /commands/ruok HTTP/1.1\r\n\r\nHEAD /commands/dirs HTTP/1.1\r\n\r\n\
                    GET /commands/isro HTTP/1.1\r\nConnection: close\r\n\r\n";
    let mut connection = Connection::open(admin);
    assert_eq!(connection.send(requests).reply().json()["command"], "ruok");
    assert_eq!(connection.head().status, 200);
    assert_eq!(connection.reply().json()["command"], "is_read_only");
    connection.assert_closed();
}
