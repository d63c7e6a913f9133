"""A GTK app for the computer's tests. It writes what happens to it to the file that its argument names."""

import json
import os
import sys

import gi

gi.require_version("Gtk", "3.0")
from gi.repository import Gtk  # noqa: E402

state: dict[str, object] = {"clicks": 0}


def record(**changes: object) -> None:
    state.update(changes)
    with open(sys.argv[1] + ".new", "w", encoding="utf-8") as file:
        json.dump(state, file)
    os.replace(sys.argv[1] + ".new", sys.argv[1])


def save(_button: Gtk.Button) -> None:
    buffer = notes.get_buffer()
    record(clicks=state["clicks"] + 1, name=name.get_text(), notes=buffer.props.text, agreed=agree.get_active())
    status.set_text(f"Saved {state['clicks']}")


window = Gtk.Window(title=sys.argv[2], default_width=500, default_height=300)
name, notes, status = Gtk.Entry(), Gtk.TextView(), Gtk.Label(label="Not saved")
agree, button, slider = Gtk.CheckButton(label="Agree"), Gtk.Button(label="Save"), Gtk.Scale.new_with_range(0, 0, 100, 1)
scroller = Gtk.ScrolledWindow(child=notes, vexpand=True)
box = Gtk.Box(orientation=Gtk.Orientation.VERTICAL)
for widget, label in [(name, "Name"), (notes, "Notes"), (slider, "Level")]:
    widget.get_accessible().set_name(label)
for widget in [name, scroller, agree, slider, button, status]:
    box.add(widget)
button.connect("clicked", save)
slider.connect("value-changed", lambda scale: record(level=scale.get_value()))
name.connect("button-press-event", lambda _, event: record(press=[event.button, event.type.value_nick, event.x_root, event.y_root]))
window.connect("destroy", Gtk.main_quit)
window.add(box)
window.show_all()
record(pid=os.getpid())
Gtk.main()
