#!/bin/sh
# Passes if the checkout page fits a screen 390 pixels wide.
frame=$(mktemp -d)
cp index.html "$frame"
echo '<iframe src="index.html" width="390" onload="document.title = contentDocument.documentElement.scrollWidth"></iframe>' >"$frame/frame.html"
width=$(chromium --headless --no-sandbox --allow-file-access-from-files --user-data-dir="$frame/profile" --dump-dom "$frame/frame.html" 2>/dev/null |
    sed -n 's/.*<title>\([0-9]*\)<.*/\1/p')
rm -rf "$frame"
echo "On a screen 390 pixels wide, the page takes $width."
[ "$width" -le 390 ]
