// In a real browser: sends a message from a page, reloads in mid-answer, and rejoins.
// Prints what each of the two page loads saw.
import { chromium } from "playwright-core";

const [executablePath, pageUrl, serverUrl] = process.argv.slice(2);
const args = ["--disable-quic", "--disable-background-networking", "--disable-component-update"];
const browser = await chromium.launch({ executablePath, args });
const page = await browser.newPage();

async function read({ url, body, until }) {
  const headers = { "Content-Type": "application/json" };
  let text = "";
  try {
    const response = await fetch(url, { method: "POST", headers, body: JSON.stringify(body) });
    const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
    while (!text.includes(until)) text += (await reader.read()).value ?? until;
  } catch (error) {
    return error.name;
  }
  return text;
}

const messages = [{ id: "U", role: "user", content: "hi" }];
await page.goto(pageUrl);
const sent = await page.evaluate(read, {
  url: serverUrl,
  body: { threadId: "t", messages },
  until: "demo",
});
await page.reload();
const history = { url: `${serverUrl}/history`, body: { threadId: "t" }, until: "RUN_FINISHED" };
console.log(JSON.stringify([sent, await page.evaluate(read, history)]));
await browser.close();
