"""Open a map's layers in QGIS, draw each at its own size, and print what QGIS made of them.

Run by the system's Python, which has QGIS: qgis_render.py MAP_FOLDER PICTURE_FOLDER
"""

import json
import os
import sys
from pathlib import Path

from qgis.core import (
    QgsApplication,
    QgsMapRendererSequentialJob,
    QgsMapSettings,
    QgsRasterLayer,
    QgsVectorLayer,
)
from qgis.PyQt.QtCore import QSize
from qgis.PyQt.QtGui import QColor

folder, pictures = map(Path, sys.argv[1:])
application = QgsApplication([], False)
application.initQgis()
opened = {}
for path in folder.glob("*.tif"):
    layer, settings = QgsRasterLayer(str(path), path.stem), QgsMapSettings()
    opened[path.stem] = {"crs": layer.crs().authid(), "renderer": layer.renderer().type()}
    settings.setLayers([layer])
    settings.setDestinationCrs(layer.crs())
    settings.setExtent(layer.extent())
    settings.setOutputSize(QSize(layer.width(), layer.height()))
    settings.setBackgroundColor(QColor(0, 0, 0, 0))
    job = QgsMapRendererSequentialJob(settings)
    job.start()
    job.waitForFinished()
    job.renderedImage().save(str(pictures / f"{path.stem}.png"))
if (folder / "zones.gpkg").exists():
    opened["zones"] = {"features": QgsVectorLayer(str(folder / "zones.gpkg"), "zones").featureCount()}
print(json.dumps(opened), flush=True)
os._exit(0)  # QGIS can crash while Python takes its objects apart.
