"""Keyboards, input methods, screen readers, phones and themes."""

from playwright.async_api import expect

from tests.support import events as ev
from tests.support.agent import mid_text
from tests.support.programs import ROOT

AXE = ROOT / "clients/web/node_modules/axe-core/axe.min.js"
PHONE = {"viewport": {"width": 360, "height": 700}, "has_touch": True, "is_mobile": True}


async def tab_to(chat, locator, key="Shift+Tab"):
    for _ in range(30):
        await chat.page.keyboard.press(key)
        if await locator.evaluate("element => element === document.activeElement"):
            return
    raise AssertionError(f"{key} never reaches {locator}")


async def test_a_conversation_by_keyboard_alone(keep, visit):
    chat = await visit(keep.url)
    keyboard = chat.page.keyboard
    await expect(chat.input).to_be_focused()
    for key in ("Enter", "a", "Shift+Enter", "b", "Enter"):
        await keyboard.press(key)
    await chat.shows("a\nb", "re: a\nb")
    await chat.has_whole_answer()
    await expect(chat.input).to_be_focused()
    await tab_to(chat, chat.button("Roll back"))
    await keyboard.press("Enter")
    await chat.fades("a\nb", "re: a\nb")
    await tab_to(chat, chat.button("Cancel rollback"), "Tab")
    await keyboard.press("Enter")
    await chat.fades()
    await tab_to(chat, chat.button("Delete"))
    await keyboard.press("Enter")
    await expect(chat.button("Cancel")).to_be_focused()
    await keyboard.press("Escape")
    await expect(chat.dialog).to_be_hidden()
    await expect(chat.button("Delete")).to_be_focused()


async def test_typing_straight_after_a_new_chats_first_message_stays_in_the_input(keep, visit):
    chat = await visit(keep.url)
    await chat.input.fill("one")
    # A busy browser takes the next key before it tells the page that its address has changed.
    await chat.input.evaluate(
        """async box => {
            await box.dispatchEvent(new KeyboardEvent("keydown", { key: "Enter", bubbles: true }));
            document.execCommand("insertText", false, "two");
        }"""
    )
    await chat.shows("one", "re: one")
    await expect(chat.input).to_have_value("two")


async def test_enter_during_composition_does_not_send(keep, chat):
    browser = await chat.page.context.new_cdp_session(chat.page)
    await chat.input.focus()
    await browser.send(
        "Input.imeSetComposition", {"text": "nihao", "selectionStart": 5, "selectionEnd": 5}
    )
    await browser.send("Input.dispatchKeyEvent", {"type": "rawKeyDown", "key": "Enter"})
    await browser.send("Input.insertText", {"text": "你好"})
    # As Safari has it: the composition is over, and only the key's code tells.
    await chat.input.dispatch_event("keydown", {"key": "Enter", "keyCode": 229})
    await expect(chat.input).to_have_value("你好")
    await chat.page.keyboard.press("Enter")
    await chat.shows("你好", "re: 你好")
    await chat.has_whole_answer()
    assert await keep.contents() == ["你好", "re: 你好"]


async def test_screen_readers_hear_whole_answers_and_axe_finds_nothing(keep, agent, chat):
    _, call = await mid_text(keep, agent, "Hello")
    await expect(chat.announcer).to_have_text("The agent is working.")
    await call.finish(ev.delta("a", " there"), ev.end("a"))
    await expect(chat.announcer).to_have_text("The agent said: Hello there")

    files = '{"files": [{"path": "src/a.py", "content": ""}]}'
    asking = ev.interrupted({"id": "q", "reason": "tool_call", "toolCallId": "d"})
    steps = [*ev.reasoning("r", "Hmm"), *ev.call("c", "{}"), ev.result("c", files)]
    agent.plays(ev.STARTED, *steps, *ev.call("d", '{"a": 1}'), asking)
    await keep.say("U2")
    await keep.enqueue("later")
    await chat.click("Files")
    for part in (chat.button("Approve"), chat.queued, chat.button("src")):
        await expect(part).to_be_visible()
    await chat.page.evaluate(AXE.read_text())
    for scheme in ("light", "dark"):
        await chat.page.emulate_media(color_scheme=scheme)
        found = (await chat.page.evaluate("axe.run({ preload: false })"))["violations"]
        assert [(each["id"], each["nodes"][0]["html"]) for each in found] == []


async def test_a_phone_has_a_drawer_and_nothing_wider_than_itself(keep, agent, visit):
    wide = "x" * 200
    agent.plays(*ev.run(*ev.text("a", f"{wide}\n\n```\n{wide}\n```\n\n|{wide}|\n|-|")))
    await keep.say(wide)
    chat = await visit(keep.url, **PHONE)
    await expect(chat.threads).to_be_hidden()
    await chat.button("Show threads").tap()
    await chat.threads.get_by_role("link").tap()
    await chat.shows(wide, wide)
    await expect(chat.threads).to_be_hidden()
    await expect(chat.button("Roll back")).to_have_css("opacity", "1")
    for part in (chat.input, chat.button("Send"), chat.button("Files")):
        await expect(part).to_be_in_viewport(ratio=1)
    for part in (chat.page.locator("html"), chat.conversation):
        assert await part.evaluate("element => element.scrollWidth <= 360")


async def test_the_theme_follows_the_system_until_the_user_chooses(chat):
    body, white = chat.page.locator("body"), "rgb(255, 255, 255)"
    await expect(body).to_have_css("background-color", white)
    await chat.page.emulate_media(color_scheme="dark")
    await expect(body).not_to_have_css("background-color", white)
    await chat.click("Switch between light and dark")
    await chat.page.reload()
    await expect(body).to_have_css("background-color", white)


async def test_sending_in_one_tab_leaves_the_draft_of_another(chat, visit):
    other = await visit(chat.page.url)
    await other.input.fill("a draft")
    await chat.page.bring_to_front()
    await chat.send("U1")
    await other.page.bring_to_front()
    await other.has_whole_answer()
    await other.page.reload()
    await expect(other.input).to_have_value("a draft")
