// Usage: member.js SERVICE_URL PORT. Plays the part described in eureka/members.py.
"use strict";

const assert = require("node:assert");
const { Eureka } = require("eureka-js-client");

const [serviceUrl, port] = process.argv.slice(2);
const server = new URL(serviceUrl);

const client = new Eureka({
  instance: {
    app: "member",
    instanceId: "member-1",
    hostName: "127.0.0.1",
    ipAddr: "127.0.0.1",
    port: { $: Number(port), "@enabled": true },
    vipAddress: "member",
    dataCenterInfo: {
      "@class": "com.netflix.appinfo.InstanceInfo$DefaultDataCenterInfo",
      name: "MyOwn",
    },
    metadata: { colour: "green" },
  },
  // The path stays at this client's default, /eureka/v2/apps/.
  eureka: {
    host: server.hostname,
    port: server.port,
    fetchMetadata: false,
    heartbeatInterval: 1000,
    registryFetchInterval: 1000,
  },
});

let lastReport;
client.on("registryUpdated", () => {
  const ports = client.getInstancesByAppId("stock").map((instance) => instance.port.$);
  const report = ["sees", ...ports.sort((a, b) => a - b)].join(" ");
  if (report !== lastReport) {
    console.log(report);
    lastReport = report;
  }
});

process.on("SIGTERM", () => client.stop((error) => process.exit(error ? 1 : 0)));
client.start(assert.ifError);
