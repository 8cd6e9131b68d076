name: OfficeHome
citation: >-
  Venkateswara, Eusebio, Chakraborty and Panchanathan. Deep Hashing Network for Unsupervised Domain
  Adaptation. CVPR 2017.
classes: [
  Alarm_Clock, Backpack, Batteries, Bed, Bike, Bottle, Bucket, Calculator, Calendar, Candles,
  Chair, Clipboards, Computer, Couch, Curtains, Desk_Lamp, Drill, Eraser, Exit_Sign, Fan,
  File_Cabinet, Flipflops, Flowers, Folder, Fork, Glasses, Hammer, Helmet, Kettle, Keyboard,
  Knives, Lamp_Shade, Laptop, Marker, Monitor, Mop, Mouse, Mug, Notebook, Oven, Pan, Paper_Clip,
  Pen, Pencil, Postit_Notes, Printer, Push_Pin, Radio, Refrigerator, Ruler, Scissors,
  Screwdriver, Shelf, Sink, Sneakers, Soda, Speaker, Spoon, TV, Table, Telephone, ToothBrush,
  Toys, Trash_Can, Webcam
]
domains:
  - {name: Art, short: A, total: 2427}
  - {name: Clipart, short: C, total: 4365}
  - {name: Product, short: P, total: 4439}
  - {name: Real World, short: R, total: 4357}
folders: [office_home, OfficeHomeDataset_10072016, office_home_dg]
terms: OfficeHome is for non-commercial research and education only.
sources:
  - {hugging_face: flwrlabs/office-home, revision: d430d44779e929b335be368ab3456484e5de36bb}
  - {google_drive: 1uY0pj7oFsjMxRwaD3Sxy0jgel0fsYXLC, checksum: b1c14819770c4448fd5b6d931031c91c}
