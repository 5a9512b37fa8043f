"""The pages, in headless Chromium. It is a package so that its tests share one browser."""
