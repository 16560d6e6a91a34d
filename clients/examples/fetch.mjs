// Teaches an archive and classifies an image: node fetch.mjs URL MODEL task.zip photo.jpg
import { readFile } from "node:fs/promises";
import { setTimeout as sleep } from "node:timers/promises";

const [url, model, archive, image] = process.argv.slice(2);

async function api(path, file) {
  const response = await fetch(`${url}/v1/models/${model}/${path}`, {
    method: file ? "POST" : "GET",
    body: file && (await readFile(file)),
    headers: { Authorization: `Bearer ${process.env.COEN_API_KEY ?? ""}` },
  });
  const answer = await response.json();
  if (!response.ok) throw new Error(answer.error);
  return answer;
}

let task = await api("tasks", archive);
while (task.state === "queued" || task.state === "running") {
  await sleep(500);
  task = await api(`tasks/${task.id}`);
}
if (!task.activated) throw new Error(task.error ?? task.notice ?? task.state);
console.log(JSON.stringify(await api("classify?top_k=3", image)));
