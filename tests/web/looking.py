"""What the tests of the page do with it."""

from playwright.async_api import expect

OFF_THE_SCREEN = """[...document.querySelectorAll("td, dd, h1, h3, figure, p, .node, input, select")]
  .filter((one) => one.getBoundingClientRect().right > document.documentElement.clientWidth)
  .map((one) => one.textContent)"""


async def fits(page):
    assert await page.evaluate(OFF_THE_SCREEN) == []
    assert await page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def fact(page, term):
    return page.locator(f"dt:text-is('{term}') + dd")


async def follow(page, text, within="main"):
    """By keyboard."""
    await page.locator(within).get_by_role("link", name=text, exact=True).first.press("Enter")


async def shows(page, selector, text):
    await expect(page.locator(selector).filter(has_text=text).first).to_be_visible()
    await fits(page)
