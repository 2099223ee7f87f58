// Usage: member.js HOST:PORT PATH. Plays the part described in test_members.py.
"use strict";

const assert = require("node:assert");
const { once } = require("node:events");
const { promisify } = require("node:util");
const zookeeper = require("node-zookeeper-client");

const SESSION_TIMEOUT_MS = 120_000;

async function main(address, path) {
  const client = zookeeper.createClient(address, { sessionTimeout: SESSION_TIMEOUT_MS });
  const call = (method, ...parameters) => promisify(client[method]).call(client, ...parameters);
  client.connect();
  await once(client, "connected");

  await call("create", path, Buffer.from("hello"), zookeeper.CreateMode.EPHEMERAL);
  let watcher;
  const event = new Promise((resolve) => (watcher = resolve));
  await call("getData", path, watcher);
  console.log(`session ${client.getSessionId().toString("hex")}`);

  assert.equal((await event).getType(), zookeeper.Event.NODE_DATA_CHANGED);
  const data = await call("getData", path);
  const stat = await call("exists", path);
  console.log(`changed to ${data} at version ${stat.version}`);
  client.close();
}

main(...process.argv.slice(2));
